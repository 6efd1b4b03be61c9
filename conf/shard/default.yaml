enabled: false        # train from tar shards, and convert training audio straight into them
rows_per_shard: 2000
url: null             # write the tar files to this folder of a bucket, and train from there
