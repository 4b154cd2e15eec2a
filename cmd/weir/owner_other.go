//go:build !unix

package main

import "github.com/weir/weir/internal/policy"

func becomeOwner(*policy.Policy) error { return nil }
