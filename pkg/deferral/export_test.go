package deferral

// DrawAfter makes the client's next number the one after seq, while the clock stands still.
func (c *Client) DrawAfter(seq Sequence) { c.last.Store(int64(seq)) }
