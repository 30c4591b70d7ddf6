"""Compiled drivers and all compiler tuning. The rules that they run are those of `drlalloc.sim`."""
