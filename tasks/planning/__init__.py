"""`init` and `plan`: what a config will cost, and the config that a budget can buy."""
