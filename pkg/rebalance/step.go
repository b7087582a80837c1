package rebalance

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/layover/layover/pkg/queue"
)

// step reads a group, decides, and queues the jobs. If the readings cannot be trusted yet it decides nothing.
func (r *run) step(ctx context.Context, g *group) Decision {
	at := r.Clock.Now()
	now := instant(at)
	if settled := g.Moved + g.Lag.Most; now < settled {
		g.next, g.active = settled, true
		return Decision{}
	}
	r.refreshVolumes(ctx, g, at)
	readings := r.read(ctx, g)
	g.next, g.active = now+round, true
	if g.frozen(now, readings) {
		return Decision{}
	}
	g.taken = nil
	g.listen(now, readings)
	d := g.detect(at, readings)
	if d.Verdict == Quiet {
		g.echo, g.active, g.unfinished = nil, false, false
	} else {
		g.decide(r.now(), &d)
	}
	if !g.active {
		g.next = now + SampleEvery.Seconds()
	}
	if r.OnDecision != nil {
		r.OnDecision(d)
	}
	return d
}

// decide settles what to do about a group that has a hot or a fed queue.
func (g *group) decide(now seconds, d *Decision) {
	if hour := int64(now / 3600); hour != g.SpentHour {
		g.Spent, g.SpentHour = 0, hour
	}
	budget := max(g.MaxMoves-g.Spent, 0)
	leisure := g.plan(now, d, budget)
	fed := slices.ContainsFunc(g.tracks, func(t *track) bool { return t.Gift > 0 })
	g.active = fed || g.echo != nil || leisure < SampleEvery.Seconds()+g.Lag.horizon()
	g.unfinished = true
	switch {
	case budget == 0:
		d.Verdict, g.active, g.unfinished = Capped, false, false
	case d.Moves() == 0:
	case now < g.Moved+g.Lag.Most+stalledReadings*round && slices.ContainsFunc(g.tracks, (*track).inDoubt):
		// A few more readings will tell if it is dead, and this step can then take its gift back.
		for i := range d.Queues {
			d.Queues[i].Move = 0
		}
	case g.DryRun:
		d.Verdict, g.active, g.unfinished = WouldMove, false, false
	case g.Lag.Most == 0:
		if d.Verdict = Measuring; g.echo == nil {
			g.pending, g.expires = g.startEcho(now, *d), now+worstLag
		}
	default:
		d.Verdict = Moving
		g.pending, g.expires = g.jobs(*d), now+g.Lag.horizon()
		for i, s := range d.Queues {
			if s.Move > 0 {
				g.tracks[i].feed(now, g.Lag)
			}
		}
	}
}

// read returns each queue's depth, or nil where that failed.
func (r *run) read(ctx context.Context, g *group) []*queue.Depth {
	depths := make([]queue.Depth, len(g.Queues))
	readings := make([]*queue.Depth, len(g.Queues))
	r.Clock.Each(len(g.Queues), r.workers(), func(i int) {
		var err error
		if depths[i], err = r.Queues.Depth(ctx, g.Queues[i]); err == nil {
			readings[i] = &depths[i]
		} else if ctx.Err() == nil {
			r.fail(g.Name, fmt.Errorf("read the depth of %s: %w", queue.Name(g.Queues[i]), err))
		}
	})
	return readings
}

// refreshVolumes asks once an hour, late enough for the last minutes of the hour before to be counted.
func (r *run) refreshVolumes(ctx context.Context, g *group, at time.Time) {
	end := at.Add(-5 * time.Minute).Truncate(time.Hour)
	if r.Volumes == nil || g.History.Hour == end.Unix() {
		return
	}
	volumes, err := r.Volumes.Hourly(ctx, g.Queues, end)
	if err != nil && r.OnWarning != nil {
		r.OnWarning(fmt.Errorf("group %s: read the hourly volumes: %w", g.Name, err))
	}
	g.History.Volumes, g.History.Hour = volumes, end.Unix()
}

// work does the pending jobs of every group, highest priority first, and starts none after end.
func (r *run) work(ctx context.Context, end seconds) {
	var jobs []job
	for _, g := range r.groups {
		if r.now() < g.expires {
			jobs = append(jobs, g.pending...)
		}
		g.pending = nil
	}
	if len(r.groups) > 1 {
		slices.SortStableFunc(jobs, byPriority)
	}
	shift := shift{run: r, moved: map[*group]int{}, closed: map[*track]bool{}}
	r.Clock.Each(len(jobs), r.workers(), func(i int) {
		for j := &jobs[i]; j.count > 0 && ctx.Err() == nil && r.now() < min(end, j.group.Leased-renewEvery); {
			shift.do(ctx, j)
		}
	})
	for _, j := range jobs {
		if j.count > 0 {
			j.group.pending = append(j.group.pending, j)
		}
	}
	for _, g := range r.groups {
		if n := shift.moved[g]; n > 0 && r.OnMoved != nil {
			r.OnMoved(g.Name, n)
		}
	}
}

// A shift is one call of work. The run's mutex guards it, and the groups meanwhile.
type shift struct {
	*run
	moved  map[*group]int
	closed map[*track]bool // queues that are empty or failing
}

// do makes one move for a job, and counts it off. A receive may return less than was asked for.
func (s shift) do(ctx context.Context, j *job) {
	g := j.group
	from, to := g.tracks[j.from], g.tracks[j.to]
	s.mu.Lock()
	closed := s.closed[from] || s.closed[to]
	s.mu.Unlock()
	if closed {
		j.count = 0
		return
	}
	result, err := Mover{s.Queues, s.Store, s.Clock.Now}.Move(ctx, g.Queues[j.from], g.Queues[j.to], j.count, j.delay)
	if err != nil && ctx.Err() == nil {
		s.fail(g.Name, err)
	}
	j.count -= result.Received

	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	if result.Refused {
		s.closed[to], to.Barred = true, now+barTime
	} else if err != nil || result.Received == 0 {
		s.closed[from] = true
	}
	s.moved[g], g.Spent = s.moved[g]+result.Moved, g.Spent+result.Moved
	if j.delay > 0 || result.Moved == 0 {
		return // an echo is too small to upset a measurement
	}
	g.Moved = max(g.Moved, now)
	from.Net, from.Gift, from.Taken = from.Net-result.Moved, max(from.Gift-result.Moved, 0), true
	to.Net, to.Gift = to.Net+result.Moved, to.Gift+result.Moved
	if !slices.Contains(g.taken, j.from) {
		g.taken = append(g.taken, j.from)
	}
}
