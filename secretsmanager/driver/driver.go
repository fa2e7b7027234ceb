package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/clock"

	"github.com/planekeys/planekeys/secretsmanager"
)

const defaultPoll = 10 * time.Second

// Options says how a [Driver] learns about the cluster. Only Gate is required.
type Options struct {
	// Gate says whether the consumers of some secrets run on a result. The driver's manager gets it
	// too, so it also holds the phases that the clock asks for.
	Gate secretsmanager.Gate
	// Rewrite stores all encrypted data again under the named encryption key, as package reencrypt
	// does. It is called once the gate has passed that key's switch, and again after an error or a
	// crash. Without it, no rotation of an encryption key is started that could not end.
	Rewrite func(ctx context.Context, present *secretsmanager.Result, key string) error
	// MaxAge, if set, rotates each root and the static tokens once their key has been in use for that
	// long. Those within a tenth of that age go along, so that consumers roll out once for all.
	MaxAge time.Duration
	// Poll is the time between steps while a rotation waits, and defaults to ten seconds.
	Poll time.Duration
	// Clock is the driver's and its manager's, and defaults to the real one.
	Clock clock.PassiveClock
}

// Driver rotates the secrets of one set. It is cheap to make and safe for concurrent use.
type Driver struct {
	options Options
	manager *secretsmanager.Manager
	// rotator is a manager whose gate also has encrypted data rewritten.
	rotator *secretsmanager.Manager
}

// New returns a driver, with a manager that has the given options and the driver's gate and clock.
// It does not call the store.
func New(store secretsmanager.Store, options Options, managerOptions ...secretsmanager.Option) (*Driver, error) {
	switch {
	case options.Gate == nil:
		return nil, errors.New("driver: field Gate: is required, since nothing else tells when a phase is rolled out")
	case options.MaxAge < 0 || options.Poll < 0:
		return nil, errors.New("driver: fields MaxAge and Poll: must not be negative")
	}
	options.Poll = cmp.Or(options.Poll, defaultPoll)
	if options.Clock == nil {
		options.Clock = clock.RealClock{}
	}
	newManager := func(gate secretsmanager.Gate) (*secretsmanager.Manager, error) {
		own := []secretsmanager.Option{secretsmanager.WithGate(gate), secretsmanager.WithClock(options.Clock)}
		return secretsmanager.New(store, slices.Concat(managerOptions, own)...)
	}
	d := &Driver{options: options}
	var err error
	if d.manager, err = newManager(options.Gate); err != nil {
		return nil, err
	}
	d.rotator, err = newManager(d.gateThenRewrite)
	return d, err
}

// Manager returns the driver's manager, for its other calls, such as Cleanup.
func (d *Driver) Manager() *secretsmanager.Manager { return d.manager }

// Request asks for a whole rotation. The zero Request asks for none.
type Request struct {
	// ID names the rotation, as in [secretsmanager.Rotation].
	ID string
	// Names are the secrets. They default to every CA, signing key, encryption key, SSH key and set of
	// static tokens among the specs.
	Names []string
	// Until is the phase at which to stop, and defaults to PhaseDone. PhaseAborted withdraws a
	// rotation that is in PhaseTrust.
	Until secretsmanager.Phase
	// Immediate, Exclusive and Successors are as in [secretsmanager.Rotation]. After an immediate start, the
	// driver still has encrypted data rewritten, and waits for the last rollout.
	Immediate, Exclusive bool
	Successors           map[string]secretsmanager.Material
}

// Outcome is what one [Driver.Step] did. Printing it shows no secret.
type Outcome struct {
	// Result is the set as it is now. Roll it out. Its steps include all that the call changed.
	Result *secretsmanager.Result
	// Requested is the request's progress, or zero if there was none.
	Requested Progress
	// Refused says why the request cannot be carried out. Repeating it does not help. Step's error has it too.
	Refused error
	// Automatic are the rotations that nobody asked for, and that are under way or have just ended.
	Automatic []Progress
	// RequeueAfter is the time until the next step has work to do, or zero if it never has.
	RequeueAfter time.Duration
}

// Progress says where one rotation stands.
type Progress struct {
	ID    string
	Names []string
	// Phase is the one that all the secrets have reached. It is empty before the start.
	Phase secretsmanager.Phase
	// Since is when the last of them entered it. It is zero if an earlier release did not store that.
	Since time.Time
	// AlreadyEnded means that the rotation had ended before this call, at Since. If the request is a
	// new one, its ID was used before, and nothing is rotated for it.
	AlreadyEnded bool
	// Done means that the last phase is stored and rolled out.
	Done bool
	// Waiting says what must happen next, and wraps the error of Gate or Rewrite. It is nil if Done.
	Waiting error
	// HeldUntil is the expiry at which the rotation goes on all the same, or zero if it can wait for ever.
	HeldUntil time.Time
}

// String returns a sentence for a status or a log.
func (p Progress) String() string {
	text := fmt.Sprintf("rotation %q", p.ID)
	switch p.Phase {
	case "":
		text += " has not started"
	case secretsmanager.PhaseDone:
		text += " ended"
	case secretsmanager.PhaseAborted:
		text += " was aborted"
	default:
		text += " entered " + string(p.Phase)
	}
	if !p.Since.IsZero() {
		text += " at " + p.Since.UTC().Format(time.RFC3339)
	}
	if p.Waiting != nil {
		text += ", and waits"
		if !p.HeldUntil.IsZero() {
			text += " until " + p.HeldUntil.UTC().Format(time.RFC3339) + " at most"
		}
		text += ": " + p.Waiting.Error()
	}
	return text
}

// Step is Generate, and then at most one phase of each rotation. Pass the whole set of specs.
//
// Waiting is not an error. If the request is refused ([secretsmanager.ErrRefused]) or single secrets
// fail, the rest is still done, and Step returns both an Outcome and the error. Otherwise an error
// comes with a nil Outcome.
func (d *Driver) Step(ctx context.Context, request Request, specs ...secretsmanager.Spec) (*Outcome, error) {
	s := &step{Driver: d, specs: specs}
	if s.result, s.failed = d.manager.Generate(ctx, specs...); s.result == nil {
		return nil, s.failed
	}
	for _, step := range s.result.Steps {
		if step.Reason == secretsmanager.ReasonHeld {
			s.clockHeld = append(s.clockHeld, step.Name)
		}
	}
	outcome := &Outcome{}
	outcome.Requested, outcome.Refused = s.driveRequest(ctx, request)
	outcome.Automatic = s.driveAutomatic(ctx, outcome.Requested)
	outcome.Result, outcome.RequeueAfter = s.result, s.requeueAfter(outcome)
	return outcome, errors.Join(outcome.Refused, s.failed)
}

func (s *step) requeueAfter(outcome *Outcome) time.Duration {
	times := []time.Duration{s.result.RequeueAfter, s.untilAged()}
	waits := func(p Progress) bool {
		cannotStart := p.Phase == "" && errors.Is(p.Waiting, secretsmanager.ErrRefused)
		return p.Waiting != nil && !cannotStart
	}
	if waits(outcome.Requested) || slices.ContainsFunc(outcome.Automatic, waits) {
		times = append(times, s.options.Poll)
	}
	if times = slices.DeleteFunc(times, func(d time.Duration) bool { return d <= 0 }); len(times) == 0 {
		return 0
	}
	return slices.Min(times)
}
