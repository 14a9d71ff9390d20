"""Running sweeps.

`planning` turns a spec into the jobs that its folder lacks, `driver` hands those to Ray's workers, and
`worker` trains them. `cluster` is the Ray that this happens on. `study` proposes arms stage by stage, and
`commands` has the commands other than `run`.
"""
