package rules

import (
	"strconv"
	"time"
)

// TypeInfo describes a type for people. Expressions are given as they were written.
type TypeInfo struct {
	Name             string
	Line             int
	Needs            []NeedInfo
	NeedsFrom        string
	Release          bool
	Timeout          time.Duration
	ReleaseOnTimeout bool
	To               string
}

// NeedInfo describes one entry of `needs`. ID and Count are empty unless the file gives them.
type NeedInfo struct {
	Type   string
	ID     string
	Count  string
	Stored bool
}

// Types describes the types, in file order.
func (r *Rules) Types() []TypeInfo {
	infos := make([]TypeInfo, len(r.types))
	for i, t := range r.types {
		infos[i] = TypeInfo{Name: t.name, Line: t.line, Release: t.release, Timeout: t.timeout, ReleaseOnTimeout: t.releaseOnTimeout, To: t.to}
		if t.needsFrom != nil {
			infos[i].NeedsFrom = t.needsFrom.src
		}
		for _, n := range t.needs {
			info := NeedInfo{Type: n.typ, ID: n.id.String(), Stored: n.stored}
			if n.count != nil {
				info.Count = strconv.Itoa(*n.count)
			} else if n.countExpr != nil {
				info.Count = n.countExpr.src
			}
			infos[i].Needs = append(infos[i].Needs, info)
		}
	}
	return infos
}

// String names the action as `layover run --explain` does.
func (a Action) String() string {
	return [...]string{Store: "store", Pass: "pass", Drop: "drop", Reject: "reject"}[a]
}
