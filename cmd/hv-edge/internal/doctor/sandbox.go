package doctor

func (c *checker) checkSandbox() {
	// An older release has no worker.
	if c.Daemon == nil || c.Daemon.Unconfined == nil {
		return
	}
	if len(c.Daemon.Unconfined) == 0 {
		c.ok("sandbox", "the worker has no capability, and is confined by seccomp and Landlock")
	}
	for _, part := range c.Daemon.Unconfined {
		c.report(Warn, "sandbox", "the worker runs without "+part,
			`use Linux 5.13 or later with "landlock" in its lsm= list, and let the unit or container make the seccomp and landlock_* calls`)
	}
}
