package pki

import (
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/planekeys/planekeys/internal/hostname"
	"github.com/planekeys/planekeys/internal/text"
)

const (
	maxPEM       = 1 << 20
	maxBlockType = 40

	beginMark = "-----BEGIN "
	endMark   = "-----END "
	dashes    = "-----"
)

type blockKind uint8

const (
	certificateBlock blockKind = 1 << iota
	privateKeyBlock
	publicKeyBlock
	csrBlock
)

func kindOf(blockType string) blockKind {
	switch blockType {
	case "CERTIFICATE", "X509 CERTIFICATE", "TRUSTED CERTIFICATE":
		return certificateBlock
	case "PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY", "ECDSA PRIVATE KEY", "OPENSSH PRIVATE KEY", "ENCRYPTED PRIVATE KEY":
		return privateKeyBlock
	case "PUBLIC KEY", "RSA PUBLIC KEY", "EC PUBLIC KEY", "ECDSA PUBLIC KEY":
		return publicKeyBlock
	case "CERTIFICATE REQUEST", "NEW CERTIFICATE REQUEST":
		return csrBlock
	}
	return 0
}

func (k blockKind) String() string {
	switch k {
	case certificateBlock:
		return "certificate"
	case privateKeyBlock:
		return "private key"
	case csrBlock:
		return "certificate request"
	default:
		return "public key"
	}
}

// block is a PEM block and the line on which it starts.
type block struct {
	*pem.Block
	line int
}

func (b block) wrap(err error) error { return fmt.Errorf("%s at line %d: %w", b.Type, b.line, err) }

// read returns the blocks of the wanted kinds, of which there must be at least one. Like the readers
// of Kubernetes, it passes over those of any other kind, such as a CRL.
func read(data []byte, want blockKind) ([]block, error) {
	all, err := splitBlocks(data)
	if err != nil {
		return nil, err
	}
	var blocks []block
	for _, b := range all {
		if kindOf(b.Type)&want != 0 {
			blocks = append(blocks, b)
		}
	}
	switch {
	case len(blocks) > 0:
		return blocks, nil
	case len(all) > 0:
		return nil, fmt.Errorf("no %s found; the input starts with a %s block", want, all[0].Type)
	case hostname.Trim(string(data)) == "":
		return nil, fmt.Errorf("no %s found: the input is empty", want)
	}
	return nil, fmt.Errorf(`no %s found: the input is not PEM, which has a "-----BEGIN" line; convert DER or decode base64 first`, want)
}

func readOne(data []byte, want blockKind) (block, error) {
	blocks, err := read(data, want)
	if err != nil {
		return block{}, err
	}
	if len(blocks) > 1 {
		return block{}, blocks[1].wrap(fmt.Errorf("is a second %s, where one is expected", want))
	}
	return blocks[0], nil
}

// splitBlocks finds the blocks itself, because pem.Decode skips one that it cannot read.
func splitBlocks(data []byte) ([]block, error) {
	if len(data) > maxPEM {
		return nil, fmt.Errorf("the PEM input has %d bytes, over the limit of 1 MiB", len(data))
	}
	decoded, err := text.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("read the PEM input as text: %w", err)
	}
	var blocks []block
	lines := strings.ReplaceAll(strings.ReplaceAll(string(decoded), "\r\n", "\n"), "\r", "\n")
	for rest, line := withoutComments(lines), 1; ; {
		gap, after, found := strings.Cut(rest, beginMark)
		if err := checkGap(gap, line); err != nil {
			return nil, err
		}
		if !found {
			return blocks, nil
		}
		line += strings.Count(gap, "\n")
		// Files that were joined may leave a byte order mark here.
		if hostname.Trim(gap[strings.LastIndexByte(gap, '\n')+1:]) != "" {
			return nil, fmt.Errorf("the PEM block at line %d has other text before BEGIN on its line", line)
		}
		b, next, err := cutBlock(after)
		if err != nil {
			return nil, fmt.Errorf("the PEM block at line %d %w", line, err)
		}
		blocks = append(blocks, block{b, line})
		line += strings.Count(after[:len(after)-len(next)], "\n")
		rest = next
	}
}

// withoutComments empties the lines that start with "#", so that a block which was commented out as a
// whole is not taken for a damaged one.
func withoutComments(file string) string {
	if !strings.Contains(file, "#") {
		return file
	}
	lines := strings.Split(file, "\n")
	for i, line := range lines {
		if strings.HasPrefix(hostname.Trim(line), "#") {
			lines[i] = ""
		}
	}
	return strings.Join(lines, "\n")
}

// checkGap refuses text between blocks that is what is left of one, as after a word processor has
// changed its dashes or spaces.
func checkGap(gap string, line int) error {
	for text := range strings.Lines(gap) {
		text = hostname.Trim(text)
		if word := strings.TrimLeft(text, "-\u2010\u2011\u2013\u2014\u2212"); word != text && strings.HasPrefix(word, "BEGIN") {
			return fmt.Errorf(`the PEM block at line %d has a damaged BEGIN line: it needs five plain hyphens and a plain space`, line)
		}
		if strings.Contains(text, endMark) {
			return fmt.Errorf("the PEM block that ends at line %d has no BEGIN line", line)
		}
		line++
	}
	return nil
}

// cutBlock decodes the block whose BEGIN mark stood right before text, whatever its indentation.
func cutBlock(text string) (b *pem.Block, rest string, err error) {
	blockType, text, _ := strings.Cut(text, dashes)
	if len(blockType) > maxBlockType || !consistsOf(blockType, " #.") {
		return nil, "", errors.New("has a damaged BEGIN line")
	}
	end := endMark + blockType + dashes
	body, rest, found := strings.Cut(text, end)
	if !found || strings.Contains(body, dashes) {
		return nil, "", errors.New("has no matching END line; it may be cut short")
	}
	clean := make([]byte, 0, len(body)+2*len(end)+4)
	clean = append(append(append(clean, beginMark...), blockType...), dashes+"\n"...)
	for line := range strings.Lines(body) {
		if line = strings.TrimSpace(line); line != "" {
			clean = append(append(clean, line...), '\n')
		}
	}
	b, _ = pem.Decode(append(clean, end...))
	if b == nil {
		return nil, "", errors.New("is damaged: its content is not base64")
	}
	return b, rest, nil
}
