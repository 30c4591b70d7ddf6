"""Users' tables, job files and public traces."""
