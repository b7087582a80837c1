package join

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/layover/layover/pkg/parallel"
	"github.com/layover/layover/pkg/rules"
	"github.com/layover/layover/pkg/store"
)

// Stored describes a message in the table.
type Stored struct {
	Ref
	Received time.Time
	// Expires is its TTL; zero is never.
	Expires time.Time
	// Release is false if it is only stored, or was imported. It then has no wait.
	Release bool
	Bytes   int
}

// Messages lists the stored messages of an id, of one type or with "" of all, in no particular
// order. It stops when visit returns false.
func (e *Engine) Messages(ctx context.Context, id, typ string, visit func(Stored) bool) error {
	prefixes := []string{readyPrefix, keyedPrefix}
	if typ != "" {
		prefixes = []string{typed(readyPrefix, typ), typed(keyedPrefix, typ)}
	}
	return e.walkLive(ctx, id, prefixes, func(item store.Item) (bool, error) {
		ref, ok := parseKey(item.Key, readyPrefix, keyedPrefix)
		if !ok {
			return true, nil // A rank.
		}
		rec, err := decodeRecord(ref, item)
		return err == nil && visit(Stored{Ref: ref, Received: rec.received(), Expires: rec.expires, Release: rec.Release, Bytes: rec.Size}), err
	})
}

// Message reads a stored message whole. It returns nil if there is none.
func (e *Engine) Message(ctx context.Context, ref Ref) (*Message, error) {
	rec, err := e.record(ctx, ref)
	if err != nil || rec == nil {
		return nil, err
	}
	return e.open(ctx, rec)
}

// Waits lists the waits of an id, finished or not. It stops when visit returns false.
func (e *Engine) Waits(ctx context.Context, id string, visit func(Wait) bool) error {
	return e.walkLive(ctx, id, []string{waitPrefix, keyedWaitPrefix}, func(item store.Item) (bool, error) {
		ref, _ := parseWaitKey(item.Key)
		w, err := decodeWait(ref, item)
		return err == nil && visit(w), err
	})
}

// Watchers lists who has watched for a message of an id, and for which type, until visit returns false.
// Some have since moved on. A wait watches one need at a time, so others may need the id too.
func (e *Engine) Watchers(ctx context.Context, id string, visit func(waiter Ref, typ string) bool) error {
	return e.walkLive(ctx, id, []string{watchPrefix}, func(item store.Item) (bool, error) {
		var w watch
		if err := decode(item, &w); err != nil {
			return false, err
		}
		// What follows the type in a watch's key reads as a message's key.
		need, _ := parseKey(item.Key, watchPrefix, watchPrefix)
		return visit(w.Waiter, need.Type), nil
	})
}

func (e *Engine) walkLive(ctx context.Context, id string, prefixes []string, visit func(store.Item) (more bool, err error)) error {
	now, more := e.now(), true
	for _, prefix := range prefixes {
		var failure error
		err := store.Walk(ctx, e.cfg.Store, store.Range{Partition: partition(id), Prefix: prefix}, func(item store.Item) bool {
			if item.Live(now) {
				more, failure = visit(item)
			}
			return more
		})
		if err != nil || !more {
			return cmp.Or(err, failure)
		}
	}
	return nil
}

// Needs returns what a wait needs, met or not. It seldom has to read anything.
func (e *Engine) Needs(ctx context.Context, w Wait) ([]rules.Need, error) {
	v := &visit{wait: w}
	if err := e.loadSurvey(ctx, v); err != nil {
		return nil, err
	}
	return v.survey.needs, nil
}

// Met reads whether one need of a wait is met now.
func (e *Engine) Met(ctx context.Context, w Wait, need rules.Need) (bool, error) {
	matches, err := e.find(ctx, need, lookupFor(&w, e.now()))
	return meets(need, matches), err
}

// Standing is how one need of a wait stands now.
type Standing struct {
	rules.Need
	Met bool `json:"met"`
	// Have is how many messages meet it. For a need with no count, it is at most one.
	Have int `json:"have"`
	// Unreleased are stored messages that would meet it once released.
	Unreleased []Ref `json:"unreleased,omitempty"`
}

// Standing reads how one need of a wait stands.
func (e *Engine) Standing(ctx context.Context, w Wait, need rules.Need) (Standing, error) {
	l := lookupFor(&w, e.now())
	matches, err := e.find(ctx, need, l)
	st := Standing{Need: need, Met: meets(need, matches), Have: len(matches)}
	if err == nil && !st.Met {
		st.Unreleased, err = e.unreleased(ctx, need, matches, l)
	}
	return st, err
}

// Standings reads how each need of a wait stands.
func (e *Engine) Standings(ctx context.Context, w Wait) ([]Standing, error) {
	needs, err := e.Needs(ctx, w)
	if err != nil {
		return nil, err
	}
	standings := make([]Standing, len(needs))
	return standings, parallel.Try(len(needs), e.width, func(i int) (err error) {
		standings[i], err = e.Standing(ctx, w, needs[i])
		return err
	})
}

// OpenWait is a row of the due index: an unfinished wait, and when the sweeper will look at it.
type OpenWait struct {
	Ref
	Due time.Time
}

// OpenWaitsFrom yields the unfinished waits that are due at or after a time, soonest first, in batches
// that never part those of one due time. It reads the due index, which may be a moment behind, and
// never the table. Its reads start small and grow, so a caller that stops early pays little.
func (e *Engine) OpenWaitsFrom(ctx context.Context, from time.Time) iter.Seq2[[]OpenWait, error] {
	const firstLimit, lastLimit = 8, 4096
	return func(yield func([]OpenWait, error) bool) {
		var shards [Shards]shardReader
		for i := range shards {
			shards[i].span = store.DueRange{Shard: i}
			if !from.IsZero() {
				// Any key will do: the index orders by it only within one due time.
				shards[i].span.After = store.Entry{Key: Ref{ID: "-"}.waitKey(), Due: from.Add(-time.Millisecond)}
			}
		}
		var horizon time.Time
		for limit := firstLimit; ; limit = min(4*limit, lastLimit) {
			var errs [Shards]error
			parallel.Each(Shards, Shards, func(i int) { errs[i] = shards[i].fill(ctx, e.cfg.Store, limit, from, horizon) })
			if err := cmp.Or(errs[:]...); err != nil {
				yield(nil, err)
				return
			}
			// Nothing that is still unread is due before the horizon. With none, all is read.
			horizon = time.Time{}
			for _, s := range shards {
				if reached := s.span.After.Due; !s.done && (horizon.IsZero() || reached.Before(horizon)) {
					horizon = reached
				}
			}
			var batch []OpenWait
			for i := range shards {
				batch = append(batch, shards[i].take(horizon)...)
			}
			slices.SortFunc(batch, func(a, b OpenWait) int {
				return cmp.Or(a.Due.Compare(b.Due), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Key, b.Key))
			})
			if len(batch) > 0 && !yield(batch, nil) || horizon.IsZero() {
				return
			}
		}
	}
}

// shardReader holds what has been read of one shard, and not yet taken.
type shardReader struct {
	span  store.DueRange
	waits []OpenWait
	done  bool
}

// fill reads a page, unless the shard has enough in hand and is not what holds the horizon back.
func (s *shardReader) fill(ctx context.Context, table store.Store, limit int, from, horizon time.Time) error {
	if s.done || len(s.waits) >= limit && s.span.After.Due.After(horizon) {
		return nil
	}
	s.span.Limit = limit
	page, err := table.Due(ctx, s.span)
	for _, entry := range page.Entries {
		if ref, ok := parseWaitKey(entry.Key); ok && !entry.Due.Before(from) {
			s.waits = append(s.waits, OpenWait{ref, entry.Due})
		}
	}
	s.span.After, s.done = page.Next, page.Next.Key == store.Key{}
	return err
}

// take gives up the waits that are due before a time, or with zero all of them.
func (s *shardReader) take(before time.Time) []OpenWait {
	n := len(s.waits)
	if !before.IsZero() {
		n, _ = slices.BinarySearchFunc(s.waits, before, func(w OpenWait, t time.Time) int { return w.Due.Compare(t) })
	}
	taken := s.waits[:n]
	s.waits = s.waits[n:]
	return taken
}
