// Command layover tries rules on sample messages, and operates a deployed stack.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
)

// version is set by the linker, with -X main.version=v1.2.3.
var version string

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second interrupt ends the process at once
	if err := newRoot().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "layover:", printableLines(err.Error()))
		os.Exit(1)
	}
}
