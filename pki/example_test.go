package pki_test

import (
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/planekeys/planekeys/pki"
)

func Example() {
	ca, err := pki.NewCA(pki.CARequest{CommonName: "kubernetes"})
	if err != nil {
		log.Fatal(err)
	}
	server, err := ca.Issue(pki.Request{Hosts: []string{"API.example.com", "10.96.0.1"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(server.X509().DNSNames, server.X509().IPAddresses)
	fmt.Println(server.Verify(ca.CertPEM(), time.Now()))
	// Output:
	// [api.example.com] [10.96.0.1]
	// <nil>
}

func ExampleCA_Check() {
	ca, err := pki.NewCA(pki.CARequest{CommonName: "kubernetes"})
	if err != nil {
		log.Fatal(err)
	}
	cert, err := ca.Issue(pki.Request{Hosts: []string{"a.example.com"}})
	if err != nil {
		log.Fatal(err)
	}

	err = ca.Check(cert, pki.Request{Hosts: []string{"a.example.com", "b.example.com"}})
	if mismatch, ok := errors.AsType[*pki.Mismatch](err); ok {
		fmt.Println(mismatch.Reason, mismatch.Detail)
	}
	// Output: WrongHosts hosts differ: lacks ["b.example.com"]
}

func ExampleCA_NewIntermediate() {
	root, err := pki.NewCA(pki.CARequest{CommonName: "root"})
	if err != nil {
		log.Fatal(err)
	}
	team, err := root.NewIntermediate(pki.CARequest{
		CommonName:     "team",
		MaxPathLen:     new(0),
		PermittedNames: []string{"team.example.com", "10.1.0.0/16"},
	})
	if err != nil {
		log.Fatal(err)
	}
	_, err = team.Issue(pki.Request{Hosts: []string{"other.example.com"}})
	fmt.Println(err)
	// Output: field Hosts: "other.example.com" is outside the name constraints of CA "CN=team"
}

func ExampleCA_SignCSR() {
	ca, err := pki.NewCA(pki.CARequest{CommonName: "kubernetes"})
	if err != nil {
		log.Fatal(err)
	}
	// The requester keeps the key and sends the CSR.
	csrPEM, _, err := pki.NewCSR(pki.Request{CommonName: "jane", Organizations: []string{"system:masters"}})
	if err != nil {
		log.Fatal(err)
	}

	csr, err := pki.ParseCSR(csrPEM)
	if err != nil {
		log.Fatal(err)
	}
	cert, err := ca.SignCSR(csr, pki.Request{CommonName: "jane", Organizations: []string{"developers"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cert.X509().Subject)
	// Output: CN=jane,O=developers
}

func ExampleFirstAddress() {
	fmt.Println(pki.FirstAddress("10.96.10.10/20"))
	// Output: 10.96.0.1 <nil>
}
