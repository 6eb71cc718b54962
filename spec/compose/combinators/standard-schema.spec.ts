import { inspect } from 'node:util'
import { expect } from 'chai'
import * as v from 'valibot'
import { z } from 'zod'
import * as R from '../../../lib/index.ts'
import { right } from '../../support/tools.ts'

const schemas = {
  zod: z.strictObject({
    items: z.array(z.object({ price: z.number(), kind: z.enum(['a']), mail: z.email() })),
  }),
  'zod, with an async check': z
    .strictObject({
      items: z.array(
        z.object({ price: z.number().refine(async () => true), kind: z.enum(['a']), mail: z.email() }),
      ),
    })
    .refine(async () => true),
  valibot: v.object({
    items: v.array(
      v.object({ price: v.number(), kind: v.picklist(['a']), mail: v.pipe(v.string(), v.email()) }),
    ),
  }),
}

describe('withDecoder on a Standard Schema', () => {
  it('redacts a key that is data', async () => {
    const cases = [
      [z.record(z.uuid(), z.number()), { secret: 1 }],
      [v.strictObject({}), { secret: 1 }],
      [z.map(z.string(), z.number()), new Map([['secret', '']])],
    ]
    for (const [schema, value] of cases)
      expect((await R.withDecoder(schema)(R.of(value))()).left.problems[0].path).to.equal('?')
    expect((await R.withDecoder(v.object({ id: v.number() }))(R.of({}))()).left.problems[0].path).to.equal(
      'id',
    )
  })

  for (const [name, schema] of Object.entries(schemas)) {
    const decodeValue = (value) => R.withDecoder(schema)(R.of(value))()

    it(`returns a valid value: ${name}`, async () => {
      const validValue = { items: [{ price: 1, kind: 'a', mail: 'a@example.com' }] }
      expect(await decodeValue(validValue)).to.eql(right(validValue))
    })

    it(`reports paths and types without data: ${name}`, async () => {
      const { left: error } = await decodeValue({
        items: [{ price: 'secret', kind: 'secret', mail: 'secret' }],
        secret: 1,
      })
      expect(error.problems[0]).to.eql({ path: 'items.0.price', expected: 'number', actual: 'string' })
      expect(error.problems[2]).to.eql({ path: 'items.0.mail', expected: 'email', actual: 'string' })
      expect(inspect(error, { depth: 9 })).not.to.match(/secret/)
    })
  }
})
