"""How long each stage of a config takes on a machine, and how much memory it needs."""
