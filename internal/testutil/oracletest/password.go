package oracletest

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/md5"
	"crypto/sha1"
	"crypto/subtle"
	"encoding/hex"
)

// This file implements the server's side of Oracle 11g's password exchange. Nothing here
// is secret, so the challenge and the salt never change.
const (
	sha1Verifier   = 6949
	sessionKeySize = 48
	challenge      = "forty-eight bytes that stand for a session key.."
	salt           = "salt"
)

// verifyPassword reports whether a client whose challenge response is
// encryptedClientKey and encryptedPassword, both in hex, used password.
func verifyPassword(password, encryptedClientKey, encryptedPassword string) bool {
	hash := sha1.Sum([]byte(password + salt))
	passwordKey := append(hash[:], 0, 0, 0, 0)
	serverKey := decrypt(passwordKey, hex.EncodeToString([]byte(challenge)))
	clientKey := decrypt(passwordKey, encryptedClientKey)
	if len(clientKey) != sessionKeySize {
		return false
	}

	mixed := make([]byte, 24)
	subtle.XORBytes(mixed, serverKey[16:40], clientKey[16:40])
	head, tail := md5.Sum(mixed[:16]), md5.Sum(mixed[16:])
	sharedKey := append(head[:], tail[:8]...)

	// The client encrypts a random block, the password and PKCS #5 padding.
	padding := aes.BlockSize - len(password)%aes.BlockSize
	expectedSuffix := append([]byte(password), bytes.Repeat([]byte{byte(padding)}, padding)...)
	return bytes.HasSuffix(decrypt(sharedKey, encryptedPassword), expectedSuffix)
}

// decrypt returns nil unless encrypted is whole AES blocks in hex.
func decrypt(key []byte, encrypted string) []byte {
	data, err := hex.DecodeString(encrypted)
	if err != nil || len(data)%aes.BlockSize != 0 {
		return nil
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil
	}
	cipher.NewCBCDecrypter(block, make([]byte, aes.BlockSize)).CryptBlocks(data, data)
	return data
}
