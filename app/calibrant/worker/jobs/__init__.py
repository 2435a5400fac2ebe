"""One module a kind of job, named after it, each with `run(job: RunningJob) -> None`.

A job may be run again after a crash, so it stores nothing until it calls `job.succeed`.
"""
