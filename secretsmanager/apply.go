package secretsmanager

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/pki"
)

// Apply makes Generate's decision for one certificate or kubeconfig, and carries it out in secret.
// It is for operators with a create-or-update loop of their own: call it in the mutate function,
// and come back at the step's Due. It uses no store and never makes a root. A zero now means
// time.Now().
//
// Inputs are the Secrets that the spec names. A CA may be a manager's, or any Secret with ca.crt and
// ca.key or with a TLS pair. The secret is unchanged if the action is ActionKeep, and after an error.
func Apply(secret *corev1.Secret, spec Spec, now time.Time, inputs ...*corev1.Secret) (Step, error) {
	if secret == nil || isNil(spec) {
		return Step{}, errors.New("the Secret and the spec may not be nil")
	}
	if now.IsZero() {
		now = time.Now()
	}
	v, r, err := apply(secret, spec, now.UTC().Truncate(time.Second), inputs)
	if err != nil {
		return new(fail(err)).step(spec.SecretName(), "", nil), err
	}
	step := v.step(spec.SecretName(), r.Kind, r)
	if v.writes() {
		step.ChangedKeys = changedKeys(readRecord(secret), r)
		secret.Labels, secret.Data = r.secret.Labels, r.secret.Data
	}
	return step, nil
}

func apply(secret *corev1.Secret, spec Spec, now time.Time, inputs []*corev1.Secret) (*verdict, *record, error) {
	n, err := spec.compile()
	if err == nil && n.kind != KindCertificate && n.kind != KindKubeconfig && n.kind != KindToken {
		err = fmt.Errorf("a %s needs a manager and its store", n.kind)
	}
	if err != nil {
		return nil, nil, &SpecError{Name: spec.SecretName(), Err: err}
	}
	old := readRecord(secret)
	in := &situation{node: n, now: now, own: old}
	for _, ref := range n.needs {
		input, err := inputFor(ref, inputs)
		if err != nil {
			return nil, nil, ref.refuse(n, err)
		}
		if old.Inputs[ref.name].After(input.Version) {
			return nil, nil, fmt.Errorf("%q was made from a later version of %q than the one given: %w", n.name, ref.name, ErrConflict)
		}
		in.inputs = append(in.inputs, input)
	}
	st := &stamper{}
	if st.settled(n, old, in.inputs, now.Unix()) {
		return new(keep()), old, nil
	}
	if err := replaceable(old); err != nil {
		return nil, nil, err
	}
	for i, ref := range n.needs {
		if err := in.inputs[i].completeCA(ref, in); err != nil {
			return nil, nil, ref.refuse(n, err)
		}
	}
	v := n.judge.judge(in)
	if len(secret.Data) == 0 && v.err == nil {
		v.action, v.reason, v.detail = ActionCreate, ReasonMissing, ""
	}
	if v = st.conclude(v, in, old); v.err != nil {
		return nil, nil, v.err
	}
	next, err := st.carryOut(&v, in, old, &maker{ctx: context.Background(), key: func() (crypto.Signer, error) { return pki.GenerateKey(n.key) }})
	return &v, next, err
}

// replaceable returns an error for a Secret that Apply must not write into.
func replaceable(r *record) error {
	certs, _ := pki.ParseCertificates(r.get(corev1.TLSCertKey)) // an unreadable one is replaced
	switch {
	case r.opaque != nil:
		return r.opaque
	case r.Identity != "" || r.secret.Labels[IdentityLabel] != "":
		return fmt.Errorf("secret %q %w: a manager keeps it", r.secret.Name, ErrNotOwned)
	case r.get(DataCAKey) != nil || len(certs) > 0 && certs[0].IsCA:
		return refusal(r.secret.Name, "it holds a CA, which a leaf would overwrite")
	}
	return nil
}

func inputFor(ref need, inputs []*corev1.Secret) (*record, error) {
	i := slices.IndexFunc(inputs, func(s *corev1.Secret) bool { return s != nil && s.Name == ref.name })
	if i < 0 {
		return nil, fmt.Errorf("%q is not among the inputs", ref.name)
	}
	r := readRecord(inputs[i])
	switch {
	case r.opaque != nil:
		return nil, r.opaque
	case r.stated():
		return r, errors.Join(ref.accepts(r.Kind), r.sound())
	case ref.kind != KindCA:
		return nil, fmt.Errorf("%q was not written by a manager", ref.name)
	}
	r.sum = sumOf(r.secret.Data, Material(r.secret.Data).keys())
	return r, nil
}

// completeCA gives a CA that no manager keeps the data of one that is.
func (r *record) completeCA(ref need, in *situation) error {
	if r.stated() {
		return nil
	}
	a, err := Adoption{Data: r.secret.Data}.read(&situation{node: &node{judge: ringJudge{&authority{}}}, now: in.now})
	if err != nil {
		return err
	}
	c, err := ringJudge{&authority{}}.pack(a.ring, &situation{node: &node{}})
	if err != nil {
		return err
	}
	r.secret = &corev1.Secret{Data: c.data}
	r.secret.Name, r.Keys = ref.name, c.data.keys()
	return nil
}
