import { expect, it } from 'vitest';
import { checkRedisUrl } from './redis-url.ts';

it.each([
  'redis://redis.test',
  'rediss://user:p%25ss@redis.test:6380/2',
  'redis://[::1]:6379/0/',
  'redis://redis.test?db=3&family=6',
  'redis.test:6379',
  '/run/redis.sock?db=1',
])('accepts the redisUrl %s', (redisUrl) => {
  expect(() => checkRedisUrl(redisUrl)).not.toThrow();
});

it.each([
  [6379, /is not a string/],
  ['redis://', /has no host/],
  ['http://redis.test', /has the scheme http:/],
  // ioredis enables TLS only for the lowercase scheme.
  ['REDISS://redis.test', /has the scheme REDISS:/],
  ['redis.test:6379/2', /no scheme/],
  ['/run/redis.sock?db=x', /not a non-negative integer/],
])('rejects the redisUrl %s', (redisUrl, expectedMessage) => {
  expect(() => checkRedisUrl(redisUrl)).toThrow(expectedMessage);
});
