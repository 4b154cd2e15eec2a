package admin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

var (
	hashes     = strings.NewReplacer("HASH", fmt.Sprintf("%x", keys.Hash("k")), "UPPER", fmt.Sprintf("%X", keys.Hash("k")))
	sampleFile = hashes.Replace("sha256,tenant,scopes,expires\nHASH,acme,a b,2099-01-01\n")
)

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	o := newRig(t, "").operator
	for _, text := range []string{
		sampleFile,
		"\ufeffTenant, SHA256 ,Scopes,Expires\r\n\r\n,,,\r\n\"acme\", UPPER,\"b a\",2099-01-01T01:00:00+01:00",
		"sha256,tenant,scopes,expires\n\\xHASH,acme,a b,2099-01-01 00:00:00.000123+00\n",
		"sha256;tenant;scopes;expires;\nHASH;acme;a b;2099-01-01;\n",
		"sha256\tuser\ttenant\tscopes\texpires\nHASH\t\tacme\ta b\t2099-01-01\n",
		"\xff\xfe" + strings.Join(strings.Split(sampleFile, ""), "\x00") + "\x00", // UTF-16, as PowerShell writes it
	} {
		var got []string
		err := o.readCSV("keys.csv", []byte(hashes.Replace(text)), func(k records.Key) error {
			got = append(got, fmt.Sprint(k.Hash == keys.Hash("k"), k.Scopes, k.Tenant, k.Expires))
			return nil
		})
		if want := "true [a b]acme2099-01-01 00:00:00 +0000 UTC"; len(got) != 1 || got[0] != want {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestOneWrongRowImportsNothing(t *testing.T) {
	r := newRig(t, "")
	good := "sha256,tenant\n"
	for i := range records.MaxBatch + 1 {
		good += fmt.Sprintf("%x,acme\n", keys.Hash(fmt.Sprint(i)))
	}
	for text, says := range map[string]string{
		good + "s3cret,acme\n":               "keys.csv:1003: sha256 must be",
		good + "HASH\n":                      "keys.csv:1003: it has 1 cells",
		"sha256|tenant\n":                    "keys.csv:1: column 1 is unknown",
		"sha256,tenant,\nHASH,acme,s3cret\n": "keys.csv:2: column 3 has a value and no name",
		"sha256,tenant,expiry\n":             "column 3",
		"s3cret,acme\n":                      "must name the columns",
		good + strings.Repeat(",", 2<<20):    "over 1 MiB",
		"sha256\n":                           "required",
		"":                                   "empty",
	} {
		_, err := r.operator.ImportCSV(t.Context(), "keys.csv", []byte(hashes.Replace(text)))
		if err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	if done, err := r.operator.ImportCSV(t.Context(), "keys.csv", []byte(good)); done != (Imported{Added: records.MaxBatch + 1}) {
		t.Errorf("got %+v, %v", done, err)
	}
}

func FuzzImportedTextIsFitForAHeader(f *testing.F) {
	f.Add([]byte(sampleFile))
	o := &Operator{Policy: &policy.Policy{Keys: policy.Keys{Prefix: "sk_"}}}
	f.Fuzz(func(t *testing.T, text []byte) {
		_ = o.readCSV("keys.csv", text, func(k records.Key) error {
			if k.Tenant == "" || !isLine(k.Tenant+k.User+k.Name+k.Last4+strings.Join(k.Scopes, "")) {
				t.Errorf("got %+v", k)
			}
			return nil
		})
	})
}
