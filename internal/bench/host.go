package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"
)

// program is as much of a testing.TB as package testenv and testify use, outside "go test".
type program struct {
	testing.TB
	ctx      context.Context
	cleanups []func()
	failed   bool
}

// host runs f like a test, and reports whether it passed.
func host(ctx context.Context, f func(testing.TB)) bool {
	ctx, cancel := context.WithCancel(ctx)
	p := &program{ctx: ctx}
	await := func(f func()) { // FailNow ends the goroutine
		done := make(chan struct{})
		go func() {
			defer close(done)
			f()
		}()
		<-done
	}
	await(func() { f(p) })
	cancel()
	for _, cleanup := range slices.Backward(p.cleanups) {
		await(cleanup)
	}
	return !p.failed
}

func (p *program) Helper()                  {}
func (p *program) Name() string             { return "bench" }
func (p *program) Context() context.Context { return p.ctx }
func (p *program) Cleanup(f func())         { p.cleanups = append(p.cleanups, f) }
func (p *program) Failed() bool             { return p.failed }
func (p *program) Log(args ...any)          { fmt.Fprintln(os.Stderr, args...) }

func (p *program) Errorf(format string, args ...any) {
	p.Log(fmt.Sprintf(format, args...))
	p.failed = true
}

func (p *program) FailNow() {
	p.failed = true
	runtime.Goexit()
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	p.FailNow()
}

// Skipf fails, since a table without a row that was asked for would mislead.
func (p *program) Skipf(format string, args ...any) { p.Fatalf(format, args...) }

func (p *program) TempDir() string {
	dir, err := os.MkdirTemp("", "planekeys-bench-")
	if err != nil {
		p.Fatalf("%v", err)
	}
	p.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
