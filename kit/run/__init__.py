"""The stages of `kit.pipeline` on many workers, with a journal, a time budget and recovery.

`api` reads the inputs and writes the results, and `job` decides what is left to do. A `pool` has a
`worker` process for each GPU, which takes chunks from the `backlog`; `recovery` says what follows
when one dies. On a `cluster`, Dask hands the chunks to such a pool on each of its workers.
"""
