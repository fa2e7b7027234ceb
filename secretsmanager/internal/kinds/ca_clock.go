package kinds

import (
	"fmt"
	"slices"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/secretsmanager/internal/outcome"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// maxRetiredCAs bounds the keys that are kept in case the clock was wrong.
const maxRetiredCAs = 32

func start(g *caGeneration) int64 { return certificateOf(g).NotBefore.Unix() }

// expiry is that of the generation's whole chain.
func expiry(g *caGeneration) int64 {
	if g.Payload == nil {
		return certificateOf(g).NotAfter.Unix()
	}
	return g.Payload.NotAfter().Unix()
}

func isValid(g *caGeneration, now int64) bool { return start(g) <= now && now < expiry(g) }

func renewAt(g *caGeneration) int64 {
	return validity(g.Payload.X509().NotBefore, g.Payload.NotAfter()).RenewAt
}

// replaceable reports whether the generation is a CA that we may replace unasked.
func replaceable(g *caGeneration) bool { return holdsKey(g) && g.Payload.SelfSigned() }

// Maintain keeps a CA from running into its expiry.
func (a *authority) Maintain(k *caKeyring, in *Situation) (*change, error) {
	if c := a.followLender(k, in); c != nil {
		return c, nil
	}
	if c, err := a.followParent(k, in); c != nil || err != nil {
		return c, err
	}
	clock := caClock{authority: a, keyring: k, in: in, now: in.Now.Unix()}
	switch signer := k.Current(); {
	case clock.now < start(signer):
		return nil, outcome.BadRoot(in.Spec.Name, outcome.NotYetValid, "is not valid until %s, and the clock says %s",
			record.Timestamp(start(signer)), record.Timestamp(clock.now))
	case clock.now >= expiry(signer):
		return clock.afterExpiry()
	case clock.now >= deadline(k):
		return clock.atDeadline(), nil
	}
	return clock.dropExpired(), nil
}

// caClock makes the changes that time calls for.
type caClock struct {
	*authority
	keyring *caKeyring
	in      *Situation
	now     int64
}

func (c caClock) afterExpiry() (*change, error) {
	signer, successor := c.keyring.Current(), c.keyring.First(record.Next)
	switch {
	case successor != nil && isValid(successor, c.now):
		return c.enter(outcome.Expired, record.Done), nil
	case replaceable(signer) && slices.ContainsFunc(c.keyring.With(record.Previous), c.isValid):
		// An older CA has outlived it, and stays trusted for what it has signed.
		return c.begin(outcome.Expired, record.Switch, "has expired, and is replaced"), nil
	case replaceable(signer):
		return c.begin(outcome.Expired, record.Done, "has expired, and is replaced"), nil
	}
	return nil, outcome.BadRoot(c.in.Spec.Name, outcome.Expired, "%w at %s, and is not ours to replace; rotate it at once to a successor",
		pki.ErrExpired, record.Timestamp(expiry(signer)))
}

func (c caClock) atDeadline() *change {
	successor := c.keyring.First(record.Next)
	switch {
	case successor != nil && c.now >= expiry(successor):
		return c.enter(outcome.Expired, record.Aborted)
	case successor != nil:
		if err := checkCanTakeOver(c.keyring.Current(), successor, c.in); err != nil {
			return &change{Decision: Decision{Warning: fmt.Errorf("CA %q %w before it expires at %s: %w",
				c.in.Spec.Name, outcome.ErrDue, record.Timestamp(expiry(c.keyring.Current())), err)}}
		}
		step := c.enter(outcome.Due, record.Switch)
		step.gatedPhase = record.Switch
		signBeforeSwitch(step, c.authority, c.keyring, c.in)
		return step
	case !c.keyring.Rotation.UnderWay():
		return c.begin(outcome.Due, record.Trust, "enters trust by the clock")
	}
	old := c.keyring.With(record.Previous)
	switch len(c.expiredAmong(old)) {
	case len(old):
		return c.enter(outcome.Due, record.Done)
	case 0:
		step := c.enter(outcome.Due, record.Done)
		step.gatedPhase = record.Done
		return step
	}
	return c.dropExpired()
}

func (c caClock) isValid(g *caGeneration) bool { return isValid(g, c.now) }

func (c caClock) expiredAmong(all []*caGeneration) []*caGeneration {
	return slices.DeleteFunc(slices.Clone(all), func(g *caGeneration) bool { return c.now < expiry(g) })
}

// dropExpired returns the change that takes expired CAs out of the bundle, or nil if there are none.
func (c caClock) dropExpired() *change {
	expired := c.expiredAmong(c.keyring.With(record.Previous, record.Trusted))
	if len(expired) == 0 {
		return nil
	}
	step := c.step(outcome.Expired, "stops trusting an expired CA", func(*Tools) error {
		c.keyring.Release(expired, true)
		return nil
	})
	step.pure = true
	return step
}

// step returns a change after which only the latest retired keys are kept.
func (c caClock) step(reason outcome.Reason, detail string, apply func(*Tools) error) *change {
	d := Decision{Verdict: outcome.Verdict{Action: outcome.Rotate, Reason: reason, Detail: detail}}
	return &change{Decision: d, apply: func(tools *Tools) error {
		err := apply(tools)
		for old := c.keyring.With(record.Retired); len(old) > maxRetiredCAs; old = old[1:] {
			c.keyring.Drop(old[0])
		}
		return err
	}}
}

func (c caClock) enter(reason outcome.Reason, phase record.Phase) *change {
	step := c.step(reason, "enters "+string(phase)+" by the clock", func(*Tools) error {
		c.keyring.Enter(phase, c.now, true)
		return nil
	})
	step.NewSigner = phase != record.Aborted && c.keyring.First(record.Next) != nil
	step.pure = true
	return step
}

func (c caClock) begin(reason outcome.Reason, phase record.Phase, detail string) *change {
	step := c.step(reason, detail, func(tools *Tools) error {
		successor, err := c.Generate(c.keyring, c.in, tools)
		if err == nil {
			c.keyring.Begin(record.Rotation{Phase: phase}, successor, c.now, true)
		}
		return err
	})
	step.TakesKey, step.NewSigner = true, phase != record.Trust
	return step
}

// deadline returns the time of the clock's next step.
func deadline(k *caKeyring) int64 {
	signer, successor := k.Current(), k.First(record.Next)
	end := expiry(signer)
	switch {
	case successor != nil:
		halfway := between(k.Rotation.Since, min(end, expiry(successor)), 50)
		return min(end, max(halfway, start(successor)))
	case k.Rotation.UnderWay():
		// The old CA goes at its expiry, or in time for the new one's own rotation if that is sooner.
		end = min(end, max(between(renewAt(signer), end, 50), between(k.Rotation.Since, end, 50)))
		for _, g := range k.With(record.Previous) {
			end = min(end, expiry(g))
		}
		return end
	case replaceable(signer):
		return renewAt(signer)
	}
	return end
}

func (*authority) LastHold(k *caKeyring) int64 {
	end := expiry(k.Current())
	for _, g := range k.With(record.Previous) {
		end = min(end, expiry(g))
	}
	return end
}

// due returns the time at which Maintain next has something to do.
func (a *authority) due(k *caKeyring, in *Situation) int64 {
	due := deadline(k)
	for _, g := range k.With(record.Trusted) {
		due = min(due, expiry(g))
	}
	parent := in.input("Parent")
	if parent == nil {
		return due
	}
	for _, g := range k.With(record.Current, record.Next) {
		if g.Parent == a.parent && expiry(g) < parent.NotAfter {
			due = min(due, renewAt(g))
		}
	}
	return due
}
