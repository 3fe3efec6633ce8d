# ebem segment images/ -o out.zarr --cluster cluster_configs/local.yaml
# One machine. Nothing listens beyond loopback. Flags of the same names override these keys.
type: local
processes: true   # a file that crashes its decoder then fails alone
# workers: 8      # by default one for each core that the job was given
# memory: 16GB    # for all processes together; by default what the job was given
