package pkitest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/planekeys/planekeys/pki"
	"github.com/planekeys/planekeys/pki/pkitest"
)

func ExampleCA_Expired() {
	t := &testing.T{} // in a test, its own t
	ca := pkitest.NewCA(t, pkitest.WithTime(time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)))
	stale := ca.Expired(pki.Request{CommonName: "joe"})
	fmt.Println(stale.X509().NotAfter.Format(time.DateOnly))
	// Output: 2030-01-01
}
