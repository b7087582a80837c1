package messagefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/layover/layover/pkg/queue"
)

// continues reports whether a line starts a value that goes on over further lines. A line that
// was merely cut short does not: it is one bad body, and must not take its neighbours with it.
func (r *reader) continues(line []byte) bool {
	first, last := line[0], line[len(line)-1]
	if first == '{' && last == '}' || first != '{' && first != '[' || !unfinished(line) {
		return false
	}
	next := r.peek()
	switch {
	case len(line) == 1 && first == '[':
		return true
	case next == nil || first == '{' && next[0] == '{' && last != '[':
		return false
	case len(line) == 1:
		return true
	}
	both := bytes.Join([][]byte{line, next}, []byte("\n"))
	return json.Valid(both) || unfinished(both) && (next[0] != '{' || !json.Valid(next) || first == '[')
}

// unfinished reports whether text is good JSON as far as it goes.
func unfinished(text []byte) bool {
	return errors.Is(json.NewDecoder(bytes.NewReader(text)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
}

// gather reads on from a first line to the end of its value.
func (r *reader) gather(start span) (span, error) {
	feed := &lineFeed{r: r, rest: start.text, line: start.line}
	decoder := json.NewDecoder(feed)
	var value json.RawMessage
	err := decoder.Decode(&value)
	if syntax := new(json.SyntaxError); errors.As(err, &syntax) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("the JSON that starts on line %d is broken: %w; mend it, or put one message on each line", start.line, err)
	}
	if err != nil {
		return span{line: feed.line}, err
	}
	unread, _ := io.ReadAll(decoder.Buffered()) // it is in memory
	if rest := bytes.Trim(append(unread, feed.rest...), ", \t\n"); len(rest) > 0 {
		r.ahead = &span{rest, feed.line}
	}
	return span{value, start.line}, nil
}

// lineFeed gives a decoder one line at a time, so that it reads no line past its value.
type lineFeed struct {
	r          *reader
	rest       []byte
	line, size int
}

func (f *lineFeed) Read(p []byte) (int, error) {
	if len(f.rest) == 0 {
		v, ok := f.r.next()
		if !ok {
			return 0, f.r.err
		}
		f.rest, f.line = append(bytes.Repeat([]byte("\n"), v.line-f.line), v.text...), v.line
	}
	n := copy(p, f.rest)
	if f.rest, f.size = f.rest[n:], f.size+n; f.size > MaxLineBytes {
		return 0, errTooLong
	}
	return n, nil
}

// split returns the members of a file that is one array. Anything else is one body.
func split(array span) []span {
	if _, isPointer := queue.ParsePointer(string(array.text)); isPointer || !json.Valid(array.text) {
		return []span{array}
	}
	var members []span
	decoder := json.NewDecoder(bytes.NewReader(array.text))
	_, _ = decoder.Token() // it is valid
	for counted, line := 0, array.line; decoder.More(); {
		var member json.RawMessage
		_ = decoder.Decode(&member)
		start := int(decoder.InputOffset()) - len(member)
		line += bytes.Count(array.text[counted:start], []byte("\n"))
		members, counted = append(members, span{member, line}), start
	}
	return members
}
