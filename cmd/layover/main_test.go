package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// The test binary doubles as `layover`, so scripts run main in a process of its own.
func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"layover": main}) }

func TestScripts(t *testing.T) { testscript.Run(t, testscript.Params{Dir: "testdata/script"}) }
