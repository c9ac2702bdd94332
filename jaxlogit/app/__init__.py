"""The command line, configs and run folders."""
