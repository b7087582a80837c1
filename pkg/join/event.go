package join

import "time"

// Kind says what happened to a message. The last five are also the outcomes.
type Kind string

// The kinds.
const (
	Arrived   Kind = "arrived"   // stored for the first time
	Duplicate Kind = "duplicate" // already stored
	Dropped   Kind = "dropped"   // by `unwrap` or `unmatched: drop`, or discarded on expiry
	Parked    Kind = "parked"    // it has to wait
	Reopened  Kind = "reopened"  // its dead letter was fed back
	Retried   Kind = "retried"   // a send or a handler failed, and will be tried again
	Overdue   Kind = "overdue"   // a sweep met the oldest due item of its shard

	Released      Kind = "released"
	Passed        Kind = "passed"
	Expired       Kind = "expired"
	Rejected      Kind = "rejected"
	Undeliverable Kind = "undeliverable"
)

// Event is for logs and metrics. It holds no payload, and a crash may lose or repeat one.
type Event struct {
	Kind Kind
	// Ref is as much as is known of the message.
	Ref
	// Waited is the time spent parked, for an outcome; for Overdue, how late the sweep was.
	Waited time.Duration
	// Missing is the need that a Parked message was first found to lack.
	Missing Ref
	// Err is the failure behind Retried.
	Err error
}
