"""A lab's own files: HDF5, npz, tables, JSON, images and videos.

`places` finds the episodes in a `tree`, by `patterns`. A `recording` gives each entry's values, from `stores` and
`pictures`, and `rows` lines them up. `arrangement`, `streams` and `drafting` guess a mapping, and `layouts` ships some.
"""
