# Hydra's submitit launcher. Each value follows conf/slurm, so `slurm.partition=gpu` and
# `hydra.launcher.partition=gpu` mean the same.
_target_: hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher
partition: ${slurm.partition}
account: ${slurm.account}
qos: ${slurm.qos}
constraint: ${slurm.constraint}
cpus_per_task: ${slurm.cpus_per_task}
mem_gb: ${slurm.mem_gb}
timeout_min: ${slurm.timeout_min}
signal_delay_s: ${slurm.signal_delay_s}
setup: ${slurm.setup}
additional_parameters: ${slurm.additional_parameters}
max_num_timeout: ${slurm.max_requeues}
