# ebem segment images/ -o out.zarr --cluster cluster_configs/pbs.yaml
# The scheduler runs inside the command, and each worker is a PBS job. They talk TLS.
# Apart from type and jobs, the keys are those of dask-jobqueue's PBSCluster.
type: pbs
jobs: 8                # kept in the queue: one that ends is submitted again
cores: 2               # of each job
memory: 4GB            # of each job
walltime: "01:00:00"
# Workers hand over their data and leave a little before the walltime.
worker_extra_args: [--lifetime, 55m, --lifetime-stagger, 4m]
job_name: ebem-worker
log_directory: ebem-logs
shared_temp_directory: .   # holds the run's keys; all nodes must see it
job_extra_directives: [-V]   # pass the environment on, with any S3 settings
# queue: workq
# account: my-project
# interface: ib0
# resource_spec: nodes=1:ppn=2,mem=4gb   # Torque does not know the default, select=1:...
