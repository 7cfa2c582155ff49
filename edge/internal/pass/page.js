"use strict";
(function () {
  var given = document.querySelector("main").dataset, bar = document.querySelector("progress");
  var store = function (value, seconds) {
    document.cookie = given.cookie + "=" + value + "; Path=/; Secure; SameSite=Lax; Max-Age=" + seconds;
  };
  // Without a pass, the next request waits in the queue.
  var leave = function () { location.reload(); };
  try {
    store("test", 10);
    if (document.cookie.indexOf(given.cookie + "=test") < 0) return leave();
  } catch (blocked) {
    return leave();
  }

  // SHA-256's constants are the fractions of the first primes' roots.
  var start = new Int32Array(8), steps = new Int32Array(64), words = new Int32Array(64);
  for (var count = 0, n = 2; count < 64; n++) {
    for (var factor = 2; n % factor; factor++);
    if (factor < n) continue;
    if (count < 8) start[count] = Math.sqrt(n) % 1 * 4294967296;
    steps[count++] = Math.cbrt(n) % 1 * 4294967296;
  }
  // The message is the signature and a number: 160 bits, and their padding.
  for (n = 0; n < 4; n++) words[n] = parseInt(given.signature.substr(8 * n, 8), 16);
  words[5] = 1 << 31;
  words[15] = 160;

  function firstWord(number) {
    var a = start[0], b = start[1], c = start[2], d = start[3], e = start[4], f = start[5], g = start[6], h = start[7];
    words[4] = number;
    for (var i = 0; i < 64; i++) {
      if (i > 15) {
        var x = words[i - 15], y = words[i - 2];
        words[i] = words[i - 16] + words[i - 7] + ((x >>> 7 | x << 25) ^ (x >>> 18 | x << 14) ^ x >>> 3) + ((y >>> 17 | y << 15) ^ (y >>> 19 | y << 13) ^ y >>> 10);
      }
      var sum = h + ((e >>> 6 | e << 26) ^ (e >>> 11 | e << 21) ^ (e >>> 25 | e << 7)) + (e & f ^ ~e & g) + steps[i] + words[i] | 0;
      var mix = ((a >>> 2 | a << 30) ^ (a >>> 13 | a << 19) ^ (a >>> 22 | a << 10)) + (a & b ^ a & c ^ b & c) | 0;
      h = g; g = f; f = e; e = d + sum | 0; d = c; c = b; b = a; a = sum + mix | 0;
    }
    return a + start[0] | 0;
  }

  var found = [], next = 0, parts = bar.max = +given.parts, spare = 32 - given.zeros, giveUp = Date.now() + 10000;
  (function work() {
    for (var pause = Date.now() + 100; found.length < parts && (next % 1024 || Date.now() < pause); next++) {
      if (firstWord(next) >>> spare === 0) found.push(next);
    }
    bar.value = found.length;
    if (found.length === parts) store(given.puzzle + "." + found.join("."), given.seconds);
    if (found.length === parts || Date.now() > giveUp) return leave();
    setTimeout(work);
  })();
})();
