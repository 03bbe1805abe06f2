"""Making the environment that a Minari dataset names."""


def recovered(path):
    import minari

    environment = minari.MinariDataset(f"{path}/data").recover_environment()
    observation, _ = environment.reset(seed=0)
    return type(environment.unwrapped).__name__, environment.spec.max_episode_steps, observation.shape
