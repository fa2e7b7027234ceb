// Package driver takes rotations from start to done, as fast as their consumers follow.
//
// Make a [Driver] with a gate, such as one from package probe, and call [Driver.Step] on each
// reconcile in place of Generate:
//
//	d, err := driver.New(store, driver.Options{Gate: cluster.Gate, Rewrite: cluster.Rewrite})
//	outcome, err := d.Step(ctx, driver.Request{ID: "spring"}, specs...)
//
// Roll out [Outcome.Result] after every call, and come back after [Outcome.RequeueAfter]. A call
// renews what is due, and moves each rotation by at most one phase, once the gate says that its
// consumers run on the present one. Repeat the request until [Progress.Done]. Until then
// [Progress.Waiting] says what it waits for.
//
// With or without a request, the driver also finishes the rotations that nobody asked for: a CA that
// nears its expiry, a leaf that moves to another CA, a rotation that was adopted under way, and roots
// that have reached [Options.MaxAge]. It leaves alone a rotation under another ID.
//
// All state is in the store. A driver can be killed at any moment, and any number of them can work
// on one set with no leader.
package driver
