"""Finding damage, and the defects that spoil training."""
