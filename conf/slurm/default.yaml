# Nodes, tasks and GPUs are not here: they follow trainer.num_nodes and trainer.devices.
array: null                # share label, align, audit or evaluate among this many jobs
partition: null            # the cluster's default
cpu_partition: null        # for the job that runs the earlier stages; null: `partition`
account: null
qos: null
constraint: null           # for the training job only
gpu_type: null             # as in --gpus-per-node=a100:8
cpus_per_task: auto        # a node's cores divided by its GPUs; without GPUs, up to 8
mem_gb: null               # on each node; null: the cluster's default
timeout_min: auto          # the partition's limit, up to a day; then the job requeues itself
signal_delay_s: 120        # the checkpoint is asked for this long before the limit
max_requeues: 100
setup: []                  # shell lines that run first, such as "module load cuda"
additional_parameters: {}  # further sbatch options, such as {mail-type: END}
srun_args: []              # further srun arguments, such as ["--cpu-bind=none"]

container:
  image: null              # asrflow must be installed in it
  runtime: pyxis           # or apptainer, singularity
  mounts: []               # folders to see beside the workspace and the current one
  python: python           # the interpreter inside it
