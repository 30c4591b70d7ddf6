"""Other systems' exports as job files and cluster files, a module for each."""
