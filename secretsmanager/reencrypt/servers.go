package reencrypt

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

const (
	// hashMetric has one sample. The server sets it when it starts, with or without automatic
	// reload, and replaces it once a reloaded file is in use.
	hashMetric = "apiserver_encryption_config_controller_last_config_info"
	// hashMetricSince is the first release that has hashMetric.
	hashMetricSince = "1.34"

	pollInterval = time.Second
	// requestTimeout is a little over the API server's own, for a server that does not answer at all.
	requestTimeout = 70 * time.Second
)

// ErrOldServer is wrapped by the [LaggingError] of a server whose release cannot be asked.
var ErrOldServer = errors.New("only " + hashMetricSince + " and later report it")

// LaggingError reports an API server that is not known to have loaded the key's file.
type LaggingError struct {
	// Server is the Host of its rest.Config.
	Server string
	// Loaded and Wanted are file hashes, as "sha256:" and hex digits. Loaded is empty if the server
	// did not tell, and Err then says why.
	Loaded, Wanted string
	Err            error
}

func (e *LaggingError) Error() string {
	if e.Err != nil {
		return fmt.Sprintf("cannot tell which encryption configuration API server %s has loaded: %v", e.Server, e.Err)
	}
	return fmt.Sprintf("API server %s has loaded the encryption configuration %s, not %s", e.Server, e.Loaded, e.Wanted)
}

// Unwrap returns Err.
func (e *LaggingError) Unwrap() error { return e.Err }

type server struct {
	host    string
	raw     rest.Interface
	objects metadata.Interface
}

type cluster []server

func connect(configs []*rest.Config) (cluster, error) {
	if len(configs) == 0 {
		return nil, errors.New("reencrypt: no API server was given")
	}
	servers := make(cluster, len(configs))
	for i, config := range configs {
		if config == nil || config.Host == "" { // client-go would take localhost
			return nil, fmt.Errorf("reencrypt: servers[%d] has no Host", i)
		}
		tuned := *config
		if tuned.QPS == 0 {
			tuned.QPS = -1
		}
		if tuned.Timeout == 0 {
			tuned.Timeout = requestTimeout
		}
		// A deprecated resource would log one warning for each object.
		tuned.WarningHandler, tuned.WarningHandlerWithContext = nil, rest.NoWarnings{}
		raw, err := discovery.NewDiscoveryClientForConfig(&tuned)
		if err == nil {
			servers[i] = server{host: config.Host, raw: raw.RESTClient()}
			servers[i].objects, err = metadata.NewForConfig(&tuned)
		}
		if err != nil {
			return nil, fmt.Errorf("reencrypt: API server %s: %w", config.Host, err)
		}
	}
	return servers, nil
}

// await repeats check until it passes or opts.Wait is over.
func (c cluster) await(ctx context.Context, file []byte, opts Options) error {
	deadline := time.Now().Add(opts.Wait)
	for {
		err := c.check(ctx, file, opts)
		left := time.Until(deadline)
		if err == nil || left <= 0 {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(err, ctx.Err())
		case <-time.After(min(left, pollInterval)):
		}
	}
}

func (c cluster) check(ctx context.Context, file []byte, opts Options) error {
	wanted := fmt.Sprintf("sha256:%x", sha256.Sum256(file))
	var errs []error
	for _, s := range c {
		loaded, err := s.loaded(ctx)
		if loaded != wanted && (!opts.OldServersRestarted || !errors.Is(err, ErrOldServer)) {
			errs = append(errs, &LaggingError{Server: s.host, Loaded: loaded, Wanted: wanted, Err: err})
		}
	}
	return errors.Join(errs...)
}

// loaded returns the hash of the file that the server has in use.
func (s server) loaded(ctx context.Context) (string, error) {
	metrics, err := s.raw.Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return "", fmt.Errorf("get /metrics: %w", err)
	}
	if hash := label(metrics, hashMetric, "hash"); hash != "" {
		return hash, nil
	}
	release, err := version.ParseGeneric(label(metrics, "kubernetes_build_info", "git_version"))
	if err == nil && release.LessThan(version.MustParseGeneric(hashMetricSince)) {
		return "", fmt.Errorf("it is Kubernetes %s, and %w; restart it with the file and set OldServersRestarted", release, ErrOldServer)
	}
	return "", fmt.Errorf("it has no metric %s, as when it runs without --encryption-provider-config", hashMetric)
}

// label returns a label's value in the first sample of a metric, or "".
func label(metrics []byte, metric, name string) string {
	match := regexp.MustCompile(`\n` + metric + `\{(?:[^\n]*,)?` + name + `="([^"]*)"`).FindSubmatch(metrics)
	if match == nil {
		return ""
	}
	return string(match[1])
}
