enabled: false        # train from tar shards, and convert training audio straight into them
rows_per_shard: 2000
