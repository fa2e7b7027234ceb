package testenv

import (
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
)

// serveRuntime answers on a socket as a container runtime that is ready and holds nothing.
// It speaks as much gRPC as that takes: one message for each HTTP/2 request.
func serveRuntime(t testing.TB, socket string) {
	t.Helper()
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{Protocols: &protocols, Handler: http.HandlerFunc(answerKubelet)}
	go func() { _ = server.Serve(listener) }() // returns on Close
	t.Cleanup(func() { _ = server.Close() })
}

func answerKubelet(w http.ResponseWriter, r *http.Request) {
	const statusOK, statusUnimplemented = "0", "12"
	_, _ = io.Copy(io.Discard, r.Body) // no answer depends on the question
	w.Header().Set("Content-Type", "application/grpc")
	message, known := runtimeAnswer(path.Base(r.URL.Path))
	if !known {
		w.Header().Set("Grpc-Status", statusUnimplemented)
		return
	}
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", statusOK)
	var prefix [5]byte // a flag for compression, and the length
	binary.BigEndian.PutUint32(prefix[1:], uint32(len(message)))
	_, _ = w.Write(append(prefix[:], message...)) // fails if the kubelet has ended
}

// runtimeAnswer returns the response to a method. The field numbers are those of runtime.v1 in k8s.io/cri-api.
func runtimeAnswer(method string) (message []byte, known bool) {
	switch method {
	case "Version":
		return slices.Concat(textField(1, "0.1.0"), textField(2, "testenv"), textField(3, "1.0.0"), textField(4, "v1")), true
	case "Status":
		condition := func(name string) []byte { return messageField(1, textField(1, name), numberField(2, 1)) }
		return messageField(1, condition("RuntimeReady"), condition("NetworkReady")), true
	case "RuntimeConfig":
		const cgroupfsDriver = 1
		return messageField(1, numberField(1, cgroupfsDriver)), true
	case "ImageFsInfo":
		timestamp, mountPoint := numberField(1, 1), messageField(2, textField(1, "/var/lib"))
		usedBytes, usedInodes := messageField(3, numberField(1, 1)), messageField(4, numberField(1, 1))
		usage := slices.Concat(timestamp, mountPoint, usedBytes, usedInodes)
		return slices.Concat(messageField(1, usage), messageField(2, usage)), true // for images, and for containers
	}
	return nil, strings.HasPrefix(method, "List") || method == "UpdateRuntimeConfig"
}

func messageField(number protowire.Number, fields ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(fields...))
}

func textField(number protowire.Number, text string) []byte {
	return messageField(number, []byte(text))
}

func numberField(number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), value)
}
