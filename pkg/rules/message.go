package rules

import (
	"encoding/json"
	"time"

	"github.com/layover/layover/pkg/queue"
)

// Limits on one message. Past any of them it is rejected, with the limit named.
// The lengths keep every table key within DynamoDB's, once escaped.
const (
	MaxIDBytes      = 1024
	MaxTypeBytes    = 128
	MaxKeyBytes     = 512
	MaxVersionBytes = 256 // encoded
	MaxNeeds        = 5_000
	MaxCount        = 50_000
)

// DefaultDestination is where a type goes unless it sets `to`.
const DefaultDestination = "default"

// Input is a message as it came off a queue, with any S3 pointer already resolved.
type Input struct {
	Body       string
	Attributes map[string]queue.Attribute
	// Queue is the source queue's name.
	Queue string
}

// Action is what the rules make of one payload.
type Action int

// The actions.
const (
	Store  Action = iota // keep it, and release it when its needs are met
	Pass                 // no type matched: send it on at once
	Drop                 // no type matched: count it
	Reject               // dead-letter it
)

// Result is the verdict on one payload.
type Result struct {
	Action Action
	// Reason names the cause of a rejection, and the fix.
	Reason string
	// Message is whole for Store. For the others it has what was known: Payload unless the body
	// is not JSON, and perhaps Type and ID.
	Message Message
}

// Message is a payload with every setting of its type worked out. It is all that the engine
// ever learns from the rules, so what is stored does not depend on the rules of a later deploy.
type Message struct {
	ID   string
	Type string
	// Key tells apart messages of one id and type. It is empty if the type has none.
	Key string
	// Version orders keyed messages by plain string comparison. It is printable ASCII above the
	// space character. Empty means by arrival.
	Version string
	// Payload is compact JSON, after `keep`, with every digit of its numbers.
	Payload json.RawMessage
	// Hash is equal for equal JSON values of the payload before `keep`, whatever their key order,
	// spacing or escapes. It is stored, so its definition never changes. Keyed messages leave it zero.
	Hash [16]byte
	// Needs has no repeats, and none with a count of zero.
	Needs []Need

	Release          bool
	Timeout          time.Duration
	ReleaseOnTimeout bool
	// Retention is zero for `forever`.
	Retention time.Duration
	To        string
	// Original is `output: original`.
	Original bool
	// Group is the FIFO message group. Empty means the id.
	Group string
}

// Need is one message, or one counted set, that another waits for.
type Need struct {
	ID   string `json:"id"`
	Type string `json:"type"`
	// Count asks for that many distinct keys. Zero asks for one message, the highest version.
	Count int `json:"count,omitempty"`
	// Stored is `until: stored`.
	Stored bool `json:"stored,omitempty"`
}
