"""The streaming run.

`crew` hands chunks of the table to worker processes, one for each GPU. In a worker, `loader`
reads, decodes and preprocesses ahead while `worker` scores or saves. `infer` and `prepare`
turn the outcomes into files.
"""
