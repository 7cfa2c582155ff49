package share

// quota counts one kind of record, so that no host can crowd out the others'.
type quota struct {
	free   int
	byHost map[string]int
}

func newQuota(size int) quota { return quota{size, map[string]int{}} }

// admits lets a host take three quarters of what the others have left.
func (r *quota) admits(host string) bool { return r.byHost[host] < 3*r.free }

func (r *quota) add(host string, n int) {
	r.free -= n
	if r.byHost[host] += n; r.byHost[host] == 0 {
		delete(r.byHost, host)
	}
}
