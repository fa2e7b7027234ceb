package storetest

import (
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/planekeys/planekeys/secretsmanager"
)

const (
	racers = 8
	rounds = 5
)

// race starts n calls at the same moment and returns the result of each.
func race(n int, call func(i int) (*corev1.Secret, error)) ([]*corev1.Secret, []error) {
	secrets, errs := make([]*corev1.Secret, n), make([]error, n)
	start := make(chan struct{})
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			<-start
			secrets[i], errs[i] = call(i)
		})
	}
	close(start)
	wg.Wait()
	return secrets, errs
}

// oneWinner requires that one of the racing writes is stored, and that the others get ErrConflict.
func (s *subject) oneWinner(write func(i int) (*corev1.Secret, error)) *corev1.Secret {
	secrets, errs := race(racers, write)
	var winners []*corev1.Secret
	for i, err := range errs {
		if err == nil {
			winners = append(winners, secrets[i])
		} else {
			require.ErrorIs(s, err, secretsmanager.ErrConflict, "the loser of a race")
		}
	}
	require.Len(s, versions(winners), 1, "exactly one of the racing writes must succeed")
	s.holds(winners[0])
	return winners[0]
}

func checkRacingCreates(s *subject) {
	for round := range rounds {
		s.oneWinner(func(i int) (*corev1.Secret, error) {
			return s.store.Create(s.ctx, newSecret(fmt.Sprint("raced-", round), strconv.Itoa(i)))
		})
	}
}

func checkRacingUpdates(s *subject) {
	current := s.create(newSecret("raced", "first"))
	for round := range rounds {
		current = s.oneWinner(func(i int) (*corev1.Secret, error) {
			return s.store.Update(s.ctx, withValue(current, fmt.Sprint(round, i)))
		})
	}
}

func checkUpdateRacesDelete(s *subject) {
	for round := range 2 * rounds {
		stored := s.create(newSecret(fmt.Sprint("raced-", round), "1"))
		updater, deleter := round%2, 1-round%2
		secrets, errs := race(2, func(i int) (*corev1.Secret, error) {
			if i == updater {
				return s.store.Update(s.ctx, withValue(stored, "2"))
			}
			return nil, s.store.Delete(s.ctx, stored)
		})
		if errs[updater] == nil {
			require.ErrorIs(s, errs[deleter], secretsmanager.ErrConflict, "a Delete that lost to an Update")
			s.holds(secrets[updater])
			continue
		}
		require.NoError(s, errs[deleter], "one of Update and Delete must succeed")
		// The Update may have seen the Delete half done, which is a conflict.
		if !errors.Is(errs[updater], secretsmanager.ErrConflict) {
			require.ErrorIs(s, errs[updater], secretsmanager.ErrNotFound, "an Update that lost to a Delete")
		}
		s.lacks(stored.Name)
	}
}

// checkIndependentWriters lists while others write. Writers of different names must not disturb
// each other, and no list may show a write in part.
func checkIndependentWriters(s *subject) {
	secrets, errs := race(racers, func(i int) (*corev1.Secret, error) {
		secret, err := s.store.Create(s.ctx, newSecret(fmt.Sprint("writer-", i), "first"))
		for round := 0; round < rounds && err == nil; round++ {
			next := withValue(secret, strconv.Itoa(round))
			next.Annotations = map[string]string{"example.com/value": strconv.Itoa(round)}
			if secret, err = s.store.Update(s.ctx, next); err == nil {
				err = s.listIsWhole()
			}
		}
		return secret, err
	})
	require.NoError(s, errors.Join(errs...), "concurrent calls for different names")
	s.lists(identity, secrets...)
}

func (s *subject) listIsWhole() error {
	list, err := s.store.List(s.ctx, identity)
	seen := map[string]bool{}
	for _, secret := range list {
		value := string(secret.Data["value"])
		if seen[secret.Name] || value != "first" && value != secret.Annotations["example.com/value"] {
			return fmt.Errorf("a list shows %q twice or half written", secret.Name)
		}
		seen[secret.Name] = true
	}
	return err
}
