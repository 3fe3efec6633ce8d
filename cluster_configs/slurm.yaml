# ebem segment images/ -o out.zarr --cluster cluster_configs/slurm.yaml
# The scheduler runs inside the command, and each worker is a Slurm job. They talk TLS.
# Apart from type and jobs, the keys are those of dask-jobqueue's SLURMCluster.
type: slurm
jobs: 8                # kept in the queue: one that ends is submitted again
cores: 2               # of each job
memory: 4GB            # of each job
walltime: "01:00:00"
# Workers hand over their data and leave a little before the walltime.
worker_extra_args: [--lifetime, 55m, --lifetime-stagger, 4m]
job_name: ebem-worker
log_directory: ebem-logs
shared_temp_directory: .   # holds the run's keys; all nodes must see it
# queue: batch
# account: my-project
# interface: ib0
# job_script_prologue: [module load python]
