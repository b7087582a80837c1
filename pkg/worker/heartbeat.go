package worker

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/layover/layover/pkg/store"
)

var heartbeatKey = store.Key{Partition: "o/sweeper", Sort: "heartbeat"}

// LastSweep returns the time of the sweeper's last complete tick, or zero if there has been none.
// A sweeper in good health ticks every 15 seconds.
func LastSweep(ctx context.Context, table store.Store) (time.Time, error) {
	item, err := table.Get(ctx, heartbeatKey)
	if err != nil || item.Token == 0 {
		return time.Time{}, err
	}
	if len(item.Data) != 1+8 || item.Data[0] != format {
		return time.Time{}, fmt.Errorf("the sweeper's heartbeat is not of format %d: another version of Layover wrote it", format)
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(item.Data[1:]))).UTC(), nil
}

func beat(ctx context.Context, table store.Store, now time.Time) error {
	data := binary.BigEndian.AppendUint64([]byte{format}, uint64(now.UnixMilli()))
	return table.Put(ctx, store.Item{Key: heartbeatKey, Token: store.NewToken(), Data: data})
}
