package kinds

import (
	"errors"
	"fmt"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

func (a *authority) CheckSuccessor(k *caKeyring, successor *caGeneration, in *Situation) error {
	signer := k.Current()
	if successor == nil {
		return a.checkCanMakeSuccessor(signer, in)
	}
	if err := checkCanTakeOver(signer, successor, in); err != nil {
		return err
	}
	for _, g := range k.Accepted() {
		if !in.Request.Immediate && sameSubject(g, successor) {
			return fmt.Errorf("the successor has the subject of the present CA, %q, and OpenVPN refuses a bundle with two alike", certificateOf(g).Subject)
		}
	}
	return nil
}

// checkCanTakeOver returns an error unless a successor could sign in the signer's place now.
func checkCanTakeOver(signer, successor *caGeneration, in *Situation) error {
	if !isValid(successor, in.Now.Unix()) {
		return fmt.Errorf("the successor is valid from %s to %s, and not now", record.Timestamp(start(successor)), record.Timestamp(expiry(successor)))
	}
	if hasKey(signer, in) && !hasKey(successor, in) {
		return fmt.Errorf("the successor cannot sign: %w", errNoSigner)
	}
	return nil
}

func (*authority) CheckStep(k *caKeyring, to record.Phase, in *Situation) error {
	signer := k.Current()
	if to == record.Switch {
		if err := checkCanTakeOver(signer, k.Newest(), in); err != nil {
			return fmt.Errorf("%w; ask for %s, and start another rotation under a new ID", err, record.Aborted)
		}
	} else if !isValid(signer, in.Now.Unix()) {
		return fmt.Errorf("the CA that would remain is valid from %s to %s, and not now; check the clock, and run Generate",
			record.Timestamp(start(signer)), record.Timestamp(expiry(signer)))
	}
	return nil
}

func (a *authority) checkCanMakeSuccessor(signer *caGeneration, in *Situation) error {
	parent := in.input("Parent")
	parentIsReplaced := in.Request.Immediate && in.Request.Successors[a.parent] != nil
	if parent != nil && !parentIsReplaced && errors.Is(checkCanSign(parent, in), errNoSigner) {
		return fmt.Errorf("it needs a successor, since %q cannot sign: %w", a.parent, errNoSigner)
	}
	issuedElsewhere := !signer.Payload.SelfSigned() && signer.Parent == "" && a.parent == ""
	if !holdsKey(signer) || issuedElsewhere {
		return errors.New("someone else issued this CA or holds its key, so it needs a successor")
	}
	return nil
}
