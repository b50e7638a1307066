package oracletest

import (
	"encoding/hex"
	"strconv"
	"strings"
)

// This file implements the steps of a logon, in protocol order.

func buildProtocolReply() message {
	const ttcVersion = 2
	capabilities := make([]byte, 40)
	capabilities[4] = 2 // session keys are not padded
	capabilities[7] = ttcVersion
	return message{protocolMessage, 6, 0}.
		bytes([]byte("fake server\x00")...).
		bytes(charsetUTF8&0xFF, charsetUTF8>>8).
		bytes(1, 0, 0). // flags, and no other character sets
		uint16(11).zeros(9).uint16(charsetUTF16).
		value(string(capabilities)).
		// The 1 is the time zone capability. Without it, go-ora queries the zone too early and
		// marks its own connection as bad.
		bytes(7, 2, 1).zeros(5)
}

func buildDataTypesReply() message {
	const utc = 60 // hours, minutes and seconds are offset by this
	return message{dataTypesMessage}.zeros(4).bytes(utc, utc, utc).zeros(12)
}

func buildChallengeReply() message {
	return message{propertiesPart}.number(2).
		property("AUTH_SESSKEY", hex.EncodeToString([]byte(challenge)), 0).
		property("AUTH_VFR_DATA", hex.EncodeToString([]byte(salt)), sha1Verifier).
		status(0, 0, 0)
}

func (s *Session) authenticate(r *request) message {
	properties := readLogonProperties(r)

	server := s.server
	server.mu.Lock()
	defer server.mu.Unlock()
	server.counts.Logins++
	if !verifyPassword(server.password, properties["AUTH_SESSKEY"], properties["AUTH_PASSWORD"]) {
		return buildStatusReply(codeWrongPassword)
	}
	server.sessions = append(server.sessions, s)
	s.id = len(server.sessions)
	return message{propertiesPart}.number(2).
		property("AUTH_SESSION_ID", strconv.Itoa(s.id), 0).
		property("AUTH_SERIAL_NUM", "1", 0).
		status(0, 0, 0)
}

func readLogonProperties(r *request) map[string]string {
	hasUser := r.readOptionalNumber() > 0
	r.readNumber() // the logon mode
	count := r.readOptionalNumber()
	r.skip(2)
	if hasUser {
		r.readValue()
	}
	properties := make(map[string]string)
	for range count {
		key := r.readSizedValue()
		properties[key] = r.readSizedValue()
		r.readNumber()
	}
	return properties
}

func buildVersionReply() message {
	return message{propertiesPart}.sizedValue("fake server").number(0)
}

// go-ora ends a logon with two statements of its own, and tolerates their
// failure. They are excluded from Counts and Statements.
const (
	localeQuery = "nls_session_parameters"
	clockQuery  = "SELECT SYSTIMESTAMP FROM DUAL"
)

func isLogonQuery(query string) bool {
	return strings.Contains(query, localeQuery) || query == clockQuery
}
