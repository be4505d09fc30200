# Basque writes ordinals with a full stop: "3. Errepublika", "XX. Mendea".
ordinals: true
# Those that a name or a number follows. "etab." and "etc." are absent: they often end a sentence.
abbreviations: [
  adib, and, arg, art, av, dk, dr, esk, ik, ird, jn, k.a, k.o, kap, mr, mrs, or, orr,
  p, pp, prof, sr, sra, st, sta, tel, tf, vs, zb, zenb, zk,
]
