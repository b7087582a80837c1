package join

import (
	"cmp"
	"context"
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
	now, more := e.now(), true
	for _, prefix := range []string{readyPrefix, keyedPrefix} {
		if typ != "" {
			prefix = typed(prefix, typ)
		}
		var failure error
		err := store.Walk(ctx, e.cfg.Store, store.Range{Partition: partition(id), Prefix: prefix}, func(item store.Item) bool {
			if ref, ok := parseKey(item.Key, readyPrefix, keyedPrefix); ok && item.Live(now) {
				var rec *record
				rec, failure = decodeRecord(ref, item)
				more = failure == nil && visit(Stored{Ref: ref, Received: rec.received(), Expires: rec.expires, Release: rec.Release, Bytes: rec.Size})
			}
			return more
		})
		if err != nil || !more {
			return cmp.Or(err, failure)
		}
	}
	return nil
}

// Message reads a stored message whole. It returns nil if there is none.
func (e *Engine) Message(ctx context.Context, ref Ref) (*Message, error) {
	rec, err := e.record(ctx, ref)
	if err != nil || rec == nil {
		return nil, err
	}
	return e.open(ctx, rec)
}

// Standing is how one need of a wait stands now.
type Standing struct {
	rules.Need
	Met bool
	// Have is how many messages meet it. For a need with no count, it is at most one.
	Have int
	// Unreleased are stored messages that would meet it once released.
	Unreleased []Ref
}

// Standings reads how each need of a wait stands.
func (e *Engine) Standings(ctx context.Context, w Wait) ([]Standing, error) {
	v := &visit{wait: w}
	if err := e.loadSurvey(ctx, v); err != nil {
		return nil, err
	}
	l, s := lookupFor(&w, e.now()), v.survey
	if _, err := s.unmet(ctx, e, l); err != nil {
		return nil, err
	}
	standings := make([]Standing, len(s.needs))
	return standings, parallel.Try(len(s.needs), width, func(i int) (err error) {
		st := &standings[i]
		*st = Standing{Need: s.needs[i], Met: meets(s.needs[i], s.matches[i]), Have: len(s.matches[i])}
		if !st.Met {
			st.Unreleased, err = e.unreleased(ctx, st.Need, s.matches[i], l)
		}
		return err
	})
}

// OpenWait is a row of the due index: an unfinished wait, and when the sweeper will look at it.
type OpenWait struct {
	Ref
	Due time.Time
}

// OpenWaits reads the due index, never the table, and returns every unfinished wait, soonest due
// first. The index may be a moment behind. progress, if set, is told concurrently of each page read.
func (e *Engine) OpenWaits(ctx context.Context, progress func(n int)) ([]OpenWait, error) {
	var shards [Shards][]OpenWait
	err := parallel.Try(Shards, Shards, func(shard int) error {
		for span := (store.DueRange{Shard: shard}); ; {
			page, err := e.cfg.Store.Due(ctx, span)
			for _, entry := range page.Entries {
				if ref, ok := parseWaitKey(entry.Key); ok {
					shards[shard] = append(shards[shard], OpenWait{ref, entry.Due})
				}
			}
			if progress != nil {
				progress(len(page.Entries))
			}
			if span.After = page.Next; err != nil || page.Next.Key == (store.Key{}) {
				return err
			}
		}
	})
	waits := slices.Concat(shards[:]...)
	slices.SortFunc(waits, func(a, b OpenWait) int {
		return cmp.Or(a.Due.Compare(b.Due), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Key, b.Key))
	})
	return waits, err
}
