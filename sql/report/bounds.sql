-- Where nearly all of a measure's values lie, from one row in $stride.
SELECT quantile_disc(value, 0.005), quantile_disc(value, 0.995)
FROM measured
WHERE isfinite(value) AND (ordinal - 1) % $stride = 0;
