/* Reads times back from a histogram. */
#include "proto/stats/histogram.h"

#include "proto/base/clock.h"

uint64_t histogram_floor(unsigned bucket)
{
	unsigned shift = MAX(bucket / HISTOGRAM_STEPS, 1) - 1;

	return (bucket - shift * HISTOGRAM_STEPS) * MICROSECOND << shift;
}

uint64_t histogram_percentile(const uint64_t counts[HISTOGRAM_BUCKETS], double fraction)
{
	double rank = 0;

	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
		rank += (double)counts[i];
	rank *= fraction;
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		double count = (double)counts[i];
		double width = (double)(histogram_floor(i + 1) - histogram_floor(i));

		if (counts[i] && rank <= count)
			return histogram_floor(i) + (uint64_t)(width * rank / count);
		rank -= count;
	}
	return 0;
}
