"""The study contract, settings, runner and result store."""
