"""`shardlab plan`."""
